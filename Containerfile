# From the source:      podman build --format docker -t robotgate .
# From a local binary:  make image
#
# Without `--format docker`, podman leaves out the health check.

FROM scratch AS runtime
USER 65532:65532
ENV ROBOTGATE_LISTEN=0.0.0.0:8080 ROBOTGATE_ADMIN=127.0.0.1:9464 ROBOTGATE_STATE_DIR=/var/lib/robotgate
EXPOSE 8080
HEALTHCHECK --interval=10s --timeout=6s --start-period=10s CMD ["/usr/bin/robotgate", "health"]
ENTRYPOINT ["/usr/bin/robotgate"]
CMD ["run"]

FROM runtime AS local
COPY target/image/root/ /
COPY --chown=65532:65532 target/image/state/ /var/lib/
VOLUME /var/lib/robotgate

FROM docker.io/library/rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN make build && scripts/image-files target/release/robotgate

FROM runtime
COPY --from=build /source/target/image/root/ /
COPY --from=build --chown=65532:65532 /source/target/image/state/ /var/lib/
VOLUME /var/lib/robotgate
