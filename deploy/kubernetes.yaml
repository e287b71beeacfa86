# UNTRIED: no test applies these. An active server and a standby on one PostgreSQL, from the image of deploy/Dockerfile.
#
#   kubectl create secret generic heddle --from-literal=HEDDLE_DATABASE=postgres://... \
#     --from-literal=WAREHOUSE_URL=postgres://... --from-literal=HEDDLE_KEY="$(openssl rand -hex 32)"
#
# The two URLs need different users.
apiVersion: v1
kind: ConfigMap
metadata:
  name: heddle
data:
  # The embedded warehouse would stay on one pod's disk, where the other could not go on with it.
  heddle.toml: |
    [settings]
    warehouse = "shared_warehouse"

    [sources.shared_warehouse]
    kind = "postgres"
    url = "${WAREHOUSE_URL}"
---
# Gives each pod a name, by which the standby points to the active server.
apiVersion: v1
kind: Service
metadata:
  name: heddle-pods
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app: heddle
---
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
  serviceName: heddle-pods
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
          # This address takes IPv4 too. On nodes whose kernel has no IPv6, write 0.0.0.0:7420.
          args: [serve, --data, /data, --listen, "[::]:7420", --config, /etc/heddle/heddle.toml]
          envFrom:
            - secretRef:
                name: heddle
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: HEDDLE_ADVERTISE_URL
              value: http://$(POD_NAME).heddle-pods:7420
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
            - name: config
              mountPath: /etc/heddle
      volumes:
        - name: config
          configMap:
            name: heddle
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 10Gi
