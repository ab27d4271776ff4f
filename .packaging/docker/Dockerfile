# From the top of the checkout: docker build -f .packaging/docker/Dockerfile -t mqttwarden .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY . .
ARG TARGETOS TARGETARCH
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    GOOS=$TARGETOS GOARCH=$TARGETARCH make build && mkdir /state

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/bin/mqttwarden /usr/bin/mqttwarden
# For the spool and the database, and for the temporary file of a report.
COPY --from=build --chown=65532:65532 /state /var/lib/mqttwarden
COPY --from=build --chown=65532:65532 /state /tmp
# The spool and the database outlive the container only in a volume.
ENV XDG_STATE_HOME=/var/lib
VOLUME /var/lib/mqttwarden
USER 65532:65532
ENTRYPOINT ["/usr/bin/mqttwarden"]
