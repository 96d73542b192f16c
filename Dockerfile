FROM python:3.14-slim AS build
WORKDIR /src
COPY requirements.txt ./
RUN python -m venv /opt/pullarm && /opt/pullarm/bin/pip install --no-cache-dir -r requirements.txt
COPY . ./
RUN /opt/pullarm/bin/pip install --no-cache-dir --no-deps .

FROM python:3.14-slim
RUN useradd --uid 10001 --home-dir /data pullarm && install -d -o pullarm -g pullarm -m 700 /data
COPY --from=build /opt/pullarm /opt/pullarm
# Beyond loopback the service refuses to start without a key.
ENV PATH=/opt/pullarm/bin:$PATH PULLARM_HOST=0.0.0.0 PULLARM_PORT=8000 PULLARM_DATA_DIR=/data
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
# Not /readyz: without Redis the service still answers, and a restart would lose its fallbacks.
HEALTHCHECK --interval=10s --start-period=30s \
    CMD python -c "import urllib.request as r; r.urlopen('http://127.0.0.1:$PULLARM_PORT/healthz')"
ENTRYPOINT ["pullarm"]
CMD ["serve"]
