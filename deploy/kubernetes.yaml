# UNTRIED: no test applies these. An active server and a standby on one PostgreSQL, from the image of deploy/Dockerfile.
#
#   kubectl create secret generic heddle --from-literal=HEDDLE_DATABASE=postgres://... \
#     --from-literal=HEDDLE_KEY="$(openssl rand -hex 32)"
apiVersion: v1
kind: Service
metadata:
  name: heddle
spec:
  selector:
    app: heddle
  ports:
    - port: 7420
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: heddle
spec:
  serviceName: heddle
  replicas: 2
  # A standby is never ready, so nothing may wait for it. To upgrade, delete the standby's pod and then the other.
  podManagementPolicy: Parallel
  updateStrategy:
    type: OnDelete
  selector:
    matchLabels:
      app: heddle
  template:
    metadata:
      labels:
        app: heddle
    spec:
      terminationGracePeriodSeconds: 40
      # Kubernetes would set HEDDLE_PORT and its like.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 7420
      containers:
        - name: heddle
          image: heddle
          imagePullPolicy: IfNotPresent
          envFrom:
            - secretRef:
                name: heddle
          env:
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            - name: HEDDLE_ADVERTISE_URL
              value: http://$(POD_IP):7420
            - name: HEDDLE_PUBLIC_URL
              value: http://heddle:7420
            - name: HEDDLE_LOG_FORMAT
              value: json
          # Only the active server answers 200, so the Service leads to that one.
          readinessProbe:
            httpGet:
              path: /healthz
              port: 7420
            periodSeconds: 2
          livenessProbe:
            tcpSocket:
              port: 7420
          volumeMounts:
            - name: data
              mountPath: /data
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 10Gi
