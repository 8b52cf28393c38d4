# docs/install.md shows how to derive an image with an adapter of your own.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
RUN python -m venv /opt/dispatcher
WORKDIR /source
COPY . .
RUN /opt/dispatcher/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM ${BASE}
# Python's images have no bytecode for the standard library, and a pod cannot save any.
RUN python -c "import compileall, sysconfig; compileall.compile_dir(sysconfig.get_path('stdlib'), quiet=2)"
COPY --from=build /opt/dispatcher /opt/dispatcher
ENV PATH=/opt/dispatcher/bin:$PATH
# A number, so that the kubelet can tell that it is not root.
USER 65532:65532
ENTRYPOINT ["dispatcher"]
CMD ["run"]
