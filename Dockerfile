# The image holds the program, the libraries that it links, Kustomize, Helm, and the public TLS roots.
FROM golang:1.26-bookworm AS tools
RUN CGO_ENABLED=0 go install -ldflags=-s sigs.k8s.io/kustomize/kustomize/v5@v5.8.1 \
 && CGO_ENABLED=0 go install -ldflags=-s helm.sh/helm/v4/cmd/helm@v4.2.0

FROM rust:1.95-bookworm AS build
RUN apt-get update && apt-get install --yes --no-install-recommends cmake libclang-dev
WORKDIR /source
COPY Cargo.toml Cargo.lock build.rs ./
COPY src src
COPY tests tests
COPY policies policies
COPY sample-repo sample-repo
RUN cargo build --release --locked --target-dir target
RUN install -D target/release/stowage /image/usr/bin/stowage \
 && ldd target/release/stowage | grep -o '/[^ ]*' | xargs cp --parents --dereference --target-directory /image \
 && cp --parents --dereference --recursive /etc/ssl/certs /image \
 && install -d -m 1777 /image/tmp

FROM scratch
COPY --from=build /image /
COPY --from=tools /go/bin/kustomize /go/bin/helm /usr/bin/
ENV PATH=/usr/bin SSL_CERT_DIR=/etc/ssl/certs
USER 65532:65532
ENTRYPOINT ["/usr/bin/stowage"]
