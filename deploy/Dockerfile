# One image for farms and trainers. Build it at the top of the repository:
#
#   docker build -f deploy/Dockerfile -t envfarm .
#
# Add a simulator from PyPI with --build-arg PIP_PACKAGES='gymnasium[mujoco] ale-py', and any Debian
# packages that it needs with APT_PACKAGES. For code of your own, start an image FROM this one.

FROM debian:bookworm-slim AS base
# The release fixes the versions, and Debian withdraws those that it has patched.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libevent-core-2.1-7 \
        libevent-extra-2.1-7 libjansson4 liblz4-1 libmsgpackc2 libssl3 libxxhash0 python3 \
    && rm -rf /var/lib/apt/lists/*
ENV PATH=/opt/envfarm/bin:$PATH

FROM base AS build
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends build-essential libevent-dev libjansson-dev \
        liblz4-dev libmsgpack-dev libssl-dev libxxhash-dev pkg-config python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/*
COPY . /src
RUN python3 -m venv /opt/envfarm && pip install --no-cache-dir /src
ARG PIP_PACKAGES=""
# hadolint ignore=DL3013,SC2086
RUN set -f && if [ -n "$PIP_PACKAGES" ]; then pip install --no-cache-dir $PIP_PACKAGES; fi

FROM base
ARG APT_PACKAGES=""
# hadolint ignore=DL3008,SC2086
RUN if [ -n "$APT_PACKAGES" ]; then \
        apt-get update \
        && apt-get install -y --no-install-recommends $APT_PACKAGES \
        && rm -rf /var/lib/apt/lists/*; \
    fi \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /tmp envfarm
COPY --from=build /opt/envfarm /opt/envfarm
COPY deploy/train.py /app/
WORKDIR /app
ENV PYTHONPATH=/app PYTHONUNBUFFERED=1
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
EXPOSE 20099
# A farm needs no init before it: it handles its signals and reaps orphans.
ENTRYPOINT ["farm"]
CMD ["serve", "--env=CartPole-v1", "--listen=0.0.0.0:20099", "--key-file=/run/envfarm/key"]
