FROM python:3.12-slim

COPY . /source
RUN pip install --no-cache-dir --constraint /source/constraints.txt /source \
    && rm -rf /source \
    && useradd --create-home --uid 10001 tokentriage \
    && install -d -o tokentriage -m 700 /data

USER tokentriage
# The journal and the embedder's files live here, so it needs a volume that outlives the container.
ENV TOKENTRIAGE_DATA_DIR=/data TOKENTRIAGE_CACHE_DIR=/data/cache TOKENTRIAGE_LOG_FORMAT=json
VOLUME /data
EXPOSE 8080
ENTRYPOINT ["tokentriage"]
CMD ["serve", "--host", "0.0.0.0", "--no-celery"]
