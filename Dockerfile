# Any base with apt and Python 3.11 or later will do. docs/guard.md says how to run the image.
ARG BASE=debian:bookworm-slim
FROM $BASE AS base
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libcap2-bin nfdump python3 tcpdump tzdata \
    && rm -rf /var/lib/apt/lists/*

FROM base AS build
RUN apt-get update && apt-get install -y --no-install-recommends python3-venv
COPY . /source
RUN python3 -m venv /opt/vedette && /opt/vedette/bin/pip install --no-cache-dir /source

FROM base
COPY --from=build /opt/vedette /opt/vedette
# Only tcpdump gets the right to capture. Vedette, which parses what strangers send, runs with none.
RUN setcap cap_net_raw=ep /usr/bin/tcpdump \
    && useradd --system --uid 847 --home-dir /var/lib/vedette vedette \
    && install -d -o vedette -g vedette -m 700 /var/lib/vedette \
    && ln -s /opt/vedette/bin/vedette /usr/local/bin/
USER vedette
ENV HOME=/var/lib/vedette
WORKDIR /var/lib/vedette
VOLUME /var/lib/vedette
ENTRYPOINT ["vedette"]
CMD ["--help"]
