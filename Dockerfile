FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --workspace --bins

FROM debian:bookworm-slim
COPY --from=build /src/target/release/allot /src/target/release/allot-kubernetes /usr/local/bin/
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
RUN install -d -o 65532 -g 65532 /var/lib/allot
VOLUME /var/lib/allot
# A published port does not reach loopback. The server then asks for identities or --insecure.
ENV ALLOT_DATA_DIR=/var/lib/allot ALLOT_LISTEN=:9081 ALLOT_HTTP=:9080
USER 65532:65532
EXPOSE 9080 9081 9082
ENTRYPOINT ["allot"]
CMD ["serve"]
