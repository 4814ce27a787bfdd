# docker build -t tidegate:0.1.0 .
FROM python:3.11-slim AS build
# The tests run this stage's COPY and RUN steps without Docker, with VENV pointing elsewhere.
ARG VENV=/opt/tidegate
WORKDIR /src
COPY pyproject.toml README.md ./
RUN python -m venv "$VENV"
# All the dependencies but matplotlib. Only `simulate --plot` uses it, and it is large.
RUN python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' \
    | grep -v ^matplotlib >requirements.txt
RUN "$VENV/bin/pip" install --requirement requirements.txt
COPY admission admission
COPY webhooks webhooks
COPY tidegate tidegate
COPY manifests manifests
RUN "$VENV/bin/pip" install --no-deps .

FROM python:3.11-slim
RUN useradd --uid 65532 --no-create-home --shell /usr/sbin/nologin tidegate
COPY --from=build /opt/tidegate /opt/tidegate
# numpy would start a thread for each of the node's cores, for routines that Tidegate never calls.
ENV PATH=/opt/tidegate/bin:$PATH PYTHONUNBUFFERED=1 OPENBLAS_NUM_THREADS=1
# A number, or the kubelet cannot check runAsNonRoot.
USER 65532
ENTRYPOINT ["tidegate"]
