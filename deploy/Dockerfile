# UNTRIED: no test builds this image. From the repository's root: docker build -f deploy/Dockerfile -t heddle .
FROM rust:1.96-bookworm AS build
RUN rustup target add wasm32-unknown-unknown
WORKDIR /src
COPY . .
RUN cargo build --locked --profile dist --bin heddle

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 7420 heddle \
    && install -d -o heddle /data
COPY --from=build /src/target/dist/heddle /usr/local/bin/
USER 7420
VOLUME /data
EXPOSE 7420
ENTRYPOINT ["heddle"]
# `docker stop` kills after 10 s, and a commit may take 5 s beyond the grace. Raise this together with --stop-timeout.
CMD ["serve", "--data", "/data", "--listen", "0.0.0.0:7420", "--shutdown-grace", "4s"]
