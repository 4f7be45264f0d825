# One image for the scheduler, the workers, batch jobs and JupyterLab. From the repository's root:
#   docker build -f deploy/Dockerfile -t mvdask:0.2.0 .
# Before changing the base, see the note on OpenSSL in docs/deployment.md.
FROM python:3.12.11-slim-bookworm

# Bytecode is compiled now, because the file system is read-only later. The base image ships none of its own.
COPY deploy/requirements.txt /src/
RUN pip install --no-cache-dir --compile --requirement /src/requirements.txt \
    && python -m compileall -q -x '/(site-packages|test|tests)/' /usr/local/lib/python3.12

COPY pyproject.toml README.md /src/
COPY mvdask /src/mvdask
RUN pip install --no-cache-dir --compile --requirement /src/requirements.txt /src \
    && useradd --uid 1000 --no-create-home --home-dir /tmp mvdask

# Numba compiles for the node's own processor on first use. /tmp is the one folder that is always writable.
ENV NUMBA_CACHE_DIR=/tmp/numba
ENV HOME=/tmp
ENV PYTHONUNBUFFERED=1

USER 1000:1000
WORKDIR /tmp
CMD ["mvdask", "--help"]
