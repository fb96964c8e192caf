FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN deploy/image-files /image release

FROM scratch
COPY --from=build /image/root/ /
COPY --from=build --chown=65532:65532 /image/data/ /var/lib/allot/
VOLUME /var/lib/allot
ENV PATH=/usr/local/bin
# A published port does not reach loopback. The server then asks for identities or --insecure.
ENV ALLOT_DATA_DIR=/var/lib/allot ALLOT_LISTEN=:9081 ALLOT_HTTP=:9080
USER 65532:65532
EXPOSE 9080 9081 9082
ENTRYPOINT ["allot"]
CMD ["serve"]
