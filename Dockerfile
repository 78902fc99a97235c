# The server on a CPU. docs/serving.md says how to build and run it.
FROM python:3.12-slim

# PyPI's torch for Linux brings several GB of CUDA libraries.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ARG EXTRAS=serve,export
ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1 NUMBA_CACHE_DIR=/home/rung/numba

WORKDIR /opt/rung
COPY constraints.txt ./
RUN pip install --constraint constraints.txt --index-url "$TORCH_INDEX" torch
COPY pyproject.toml README.md LICENSE ./
COPY src src
RUN pip install --constraint constraints.txt ".[$EXTRAS]" \
    && useradd --create-home --uid 1000 rung \
    && install --directory --owner rung /log

USER rung
WORKDIR /home/rung
# A container on another kind of processor compiles the kernels again when it starts.
RUN python -c "from rung import engine; engine.warm_up()"

EXPOSE 8000
HEALTHCHECK --start-period=2m CMD ["python", "-c", "from http.client import HTTPConnection as C; c = C('127.0.0.1', 8000, timeout=5); c.request('GET', '/health'); assert c.getresponse().status == 200"]
# On this address the server starts only with RUNG_TOKEN set, or with --allow-anonymous.
ENTRYPOINT ["rung", "serve", "--host", "0.0.0.0", "--port", "8000"]
CMD ["/model"]
