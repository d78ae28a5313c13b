#!/bin/sh
# Run Jaeger 1.x in the foreground, on loopback only, with the newest traces in memory.
# Arguments go to jaeger-all-in-one, and override those below.
set -eu

if ! command -v jaeger-all-in-one >/dev/null 2>&1; then
    echo "jaeger-all-in-one is not on PATH. conda-forge has a package of that name." >&2
    exit 127
fi

# These listeners cannot be turned off, and default to every interface. Port 0 keeps them out of the way.
unused=127.0.0.1:0

# JAEGER_DISABLED stops Jaeger from tracing its own queries, which would push real traces out.
JAEGER_DISABLED=true SPAN_STORAGE_TYPE=memory exec jaeger-all-in-one \
    --query.http-server.host-port="127.0.0.1:${JAEGER_UI_PORT:-16686}" \
    --collector.zipkin.host-port="127.0.0.1:${JAEGER_ZIPKIN_PORT:-9411}" \
    --memory.max-traces="${JAEGER_MAX_TRACES:-20000}" \
    --collector.queue-size=65536 \
    --admin.http.host-port=$unused \
    --collector.grpc-server.host-port=$unused \
    --collector.http-server.host-port=$unused \
    --http-server.host-port=$unused \
    --processor.jaeger-binary.server-host-port=$unused \
    --processor.jaeger-compact.server-host-port=$unused \
    --processor.zipkin-compact.server-host-port=$unused \
    --query.grpc-server.host-port=$unused \
    --log-level=error \
    "$@"
