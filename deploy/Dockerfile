# Build it with scripts/image.sh, which gives both versions: they must be those of the machine that submits the job.
ARG PYTHON_VERSION
ARG BEAM_VERSION

FROM apache/beam_python${PYTHON_VERSION}_sdk:${BEAM_VERSION} AS base
ARG BEAM_VERSION
ENV PIP_NO_CACHE_DIR=1 RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT=1
COPY pyproject.toml README.md /opt/shardwright/
COPY shardwright /opt/shardwright/shardwright
COPY beam_pipelines /opt/shardwright/beam_pipelines
COPY transforms_lib /opt/shardwright/transforms_lib
# Further requirements, such as "pillow==11.3.0 simplejpeg==1.9.0" for the bytes of an earlier run.
ARG PINS=""
RUN pip install "/opt/shardwright[gcp,aws]" "apache-beam==${BEAM_VERSION}" ${PINS}

# For `predict` and `evaluate`. torch and ONNX Runtime bring their CUDA libraries, and the host mounts its driver.
FROM base AS gpu
ARG BEAM_VERSION
ARG PINS=""
RUN pip install "/opt/shardwright[transformers]" "onnxruntime-gpu[cuda,cudnn]>=1.21,<2" "apache-beam==${BEAM_VERSION}" ${PINS}
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64

FROM gcr.io/dataflow-templates-base/python311-template-launcher-base AS google-launcher

# The Flex Templates' image, which builds a job's graph. To read a model's shapes and class names, it needs that
# model's extra: EXTRAS=onnx, torch or transformers.
FROM base AS launcher
ARG BEAM_VERSION
ARG PINS=""
ARG EXTRAS=""
RUN if [ -n "${EXTRAS}" ]; then pip install "/opt/shardwright[${EXTRAS}]" "apache-beam==${BEAM_VERSION}" ${PINS}; fi
COPY --from=google-launcher /opt/google/dataflow/python_template_launcher /opt/google/dataflow/
COPY deploy/flex_template/launch.py deploy/flex_template/describe.py /template/
ENV FLEX_TEMPLATE_PYTHON_PY_FILE=/template/launch.py
ENTRYPOINT ["/opt/google/dataflow/python_template_launcher"]

# Last, so that it is the default target.
FROM base AS worker
