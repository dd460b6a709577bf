# From the repository's root:
#   docker build -f infra/Dockerfile -t lakeloc:0.3.0 .
#   docker build -f infra/Dockerfile -t lakeloc:0.3.0-gpu --build-arg TORCH=gpu .
ARG TORCH=cpu

FROM python:3.11-slim-bookworm AS base
# KubeRay's probes use wget, and Ray's cluster launcher rsync and ssh.
RUN apt-get update && apt-get install -y --no-install-recommends wget rsync openssh-client && rm -rf /var/lib/apt/lists/*
ENV PIP_NO_CACHE_DIR=1 RAY_USAGE_STATS_ENABLED=0

FROM base AS cpu
RUN pip install "torch~=2.14.0" torchvision --index-url https://download.pytorch.org/whl/cpu

FROM base AS gpu
# torch.compile needs a C and a C++ compiler.
RUN apt-get update && apt-get install -y --no-install-recommends g++ && rm -rf /var/lib/apt/lists/*
# This torch brings its own CUDA 13, which needs NVIDIA's driver 580 or later on the machine.
RUN pip install "torch~=2.14.0" torchvision
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM ${TORCH}
COPY pyproject.toml README.md LICENSE /src/
COPY lakeloc /src/lakeloc
COPY jobs /src/jobs
RUN pip install "/src[aws,census,delta,expression,int8,slides]" && rm -r /src && useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray
# The default backbone, so that training needs no way out to the model hub.
RUN python -c "import timm; timm.create_model('resnet18.a1_in1k', pretrained=True)"
