# One target for each local engine, and `control` for Prefect's server, the flows, and engines that are servers.
# From the repository's root:
#   docker build -f infra/Dockerfile --target vllm -t prefect-evals:vllm .

ARG TENSORRT_LLM=1.2.1

# Intel builds its NPU driver for this release. CUDA's libraries come with torch, and its driver from the host.
FROM ubuntu:24.04 AS base
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates python3-venv tini \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/venv \
    && useradd --create-home --uid 10001 evals \
    && install -d -o evals /home/evals/.cache
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 DO_NOT_TRACK=1 PREFECT_SERVER_ANALYTICS_ENABLED=false
COPY pyproject.toml README.md LICENSE /src/
COPY prefect_evals /src/prefect_evals
COPY flows /src/flows
COPY tasks /src/tasks
WORKDIR /home/evals
ENTRYPOINT ["tini", "--"]

FROM base AS control
RUN pip install '/src[openai,triton,s3]'
USER evals

FROM base AS transformers
RUN pip install '/src[transformers,s3]'
USER evals

FROM base AS vllm
# It compiles kernels when it starts. With no nvcc, it uses FlashInfer only if that has its own ready-made.
# `vllm download-kernels` runs the same command, but may want a GPU.
RUN apt-get update \
    && apt-get install -y --no-install-recommends build-essential python3-dev \
    && rm -rf /var/lib/apt/lists/* \
    && pip install '/src[vllm,s3]' \
    && python -m flashinfer download-kernels
USER evals

# NVIDIA's image has the CUDA toolkit, MPI and build of torch that the library needs.
FROM nvcr.io/nvidia/tensorrt-llm/release:${TENSORRT_LLM} AS tensorrt-llm
# Its packages conflict with ours, so a spec sets `python: /opt/trt/bin/python`.
RUN apt-get update \
    && apt-get install -y --no-install-recommends python3-venv tini \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv --system-site-packages --without-pip /opt/trt \
    && python3 -m venv /opt/venv \
    && useradd --create-home --uid 10001 evals \
    && install -d -o evals /home/evals/.cache
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 DO_NOT_TRACK=1 PREFECT_SERVER_ANALYTICS_ENABLED=false
COPY --from=base /src /src
# The image's constraints are for its own packages.
RUN PIP_CONSTRAINT= /opt/venv/bin/pip install '/src[tensorrt-llm,s3]'
WORKDIR /home/evals
# NVIDIA's script sets the paths of its libraries.
ENTRYPOINT ["tini", "--", "/opt/nvidia/nvidia_entrypoint.sh"]
USER evals

FROM base AS openvino
COPY infra/drivers /drivers
RUN apt-get update \
    && find /drivers -name '*.deb' -exec apt-get install -y --no-install-recommends {} + \
    && rm -rf /var/lib/apt/lists/* \
    && pip install '/src[openvino,s3]'
USER evals
