# From the repository's root:
#   docker build -f deploy/Dockerfile -t slatewise-worker .
#   docker build -f deploy/Dockerfile -t slatewise-training --target training .
ARG PYTHON_IMAGE=python:3.11-slim-bookworm

FROM ${PYTHON_IMAGE} AS worker-packages
# Object stores need their fsspec driver: --build-arg EXTRA_PACKAGES=s3fs
ARG EXTRA_PACKAGES=""
ENV UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1 VIRTUAL_ENV=/opt/slatewise
WORKDIR /source
RUN python -m pip install --no-cache-dir uv==0.14.0 && python -m uv venv /opt/slatewise
COPY pyproject.toml ./
RUN printf '%s\n' tensorflow tensorflow-serving-api keras > /training-only.txt \
    && printf '%s\n' "${EXTRA_PACKAGES}" > /extra.txt \
    && python -m uv pip install --python /opt/slatewise --excludes /training-only.txt -r pyproject.toml -r /extra.txt
COPY . .
RUN python -m uv pip install --python /opt/slatewise --no-deps .

FROM worker-packages AS training-packages
RUN python -m uv pip install --python /opt/slatewise -r pyproject.toml

FROM ${PYTHON_IMAGE} AS runtime
# Kernels are compiled for the processor that runs them, so their cache fills at the first start.
RUN mkdir -m 1777 /var/cache/slatewise
ENV PATH=/opt/slatewise/bin:$PATH HOME=/tmp USER=slatewise PYTHONUNBUFFERED=1 \
    NUMBA_CACHE_DIR=/var/cache/slatewise SLATEWISE_HTTP__HOST=0.0.0.0 SLATEWISE_HTTP__PORT=9400
USER 10001:10001
WORKDIR /workspace
ENTRYPOINT ["slatewise"]

FROM runtime AS training
COPY --from=training-packages /opt/slatewise /opt/slatewise

FROM runtime AS worker
COPY --from=worker-packages /opt/slatewise /opt/slatewise
EXPOSE 9400
CMD ["worker", "rerank"]
