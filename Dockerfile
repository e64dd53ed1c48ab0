FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked -p waypost

# It has curl, for health checks, and the usual certificate authorities.
FROM buildpack-deps:bookworm-curl
COPY --from=build /source/target/release/waypost /usr/local/bin/waypost
ENV WAYPOST_DATA_DIR=/var/lib/waypost
ENTRYPOINT ["waypost"]
CMD ["serve"]
