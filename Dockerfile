# One image with both programs, for Compose and the Helm chart. See docs/deploy.md.

FROM mambaorg/micromamba:2 AS micromamba

FROM debian:trixie-slim AS build
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates gcc libc6-dev
COPY --from=micromamba /bin/micromamba /usr/local/bin/
ENV CARGO_HOME=/var/cache/gpuward/cargo
WORKDIR /source
COPY . .
# As packages, so that the agent which the server hands to hosts starts on a far older glibc than this image's.
RUN --mount=type=cache,target=/var/cache/gpuward,sharing=locked \
    --mount=type=cache,target=/source/target,sharing=locked \
    ./x package \
    && mkdir /programs \
    && for archive in target/dist/*.tar.gz; do \
         tar --extract --strip-components=1 --directory=/programs --file="$archive" || exit; \
       done

FROM debian:trixie-slim
# curl is for Compose's health check, and kmod for the agent's modinfo.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl kmod \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 8480 gpuward \
    && useradd --uid 8480 --gid 8480 --home-dir /var/lib/gpuward --shell /usr/sbin/nologin gpuward \
    && install -d -o gpuward -g gpuward -m 700 /var/lib/gpuward
COPY --from=build /programs/ /usr/
# Only the chart's agent has this folder on its PATH.
COPY deploy/container/on-host /usr/libexec/gpuward/
RUN mkdir /usr/libexec/gpuward/host \
    && for program in modprobe reboot rmmod systemctl; do \
         ln -s ../on-host "/usr/libexec/gpuward/host/$program" || exit; \
       done

USER 8480:8480
ENV GPUWARD_LISTEN=0.0.0.0:8480
EXPOSE 8480
ENTRYPOINT ["/usr/bin/gpuward"]
CMD ["serve"]
