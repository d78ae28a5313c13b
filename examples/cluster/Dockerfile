# The image for kuberay.yaml. In the project's root: docker build -f examples/cluster/Dockerfile -t IMAGE .
# KubeRay's probes need the whole of Ray, which this base has.
FROM rayproject/ray:2.61.0-py311
RUN conda install --yes --override-channels -c conda-forge redis-server jaeger-all-in-one
WORKDIR /home/ray/package
COPY --chown=ray actors actors
COPY --chown=ray adapters adapters
COPY --chown=ray fabric fabric
COPY --chown=ray protocols protocols
COPY --chown=ray reach_fabric reach_fabric
COPY --chown=ray scripts scripts
COPY --chown=ray pyproject.toml README.md ./
RUN pip install --no-cache-dir .
COPY --chown=ray examples/cluster/app /home/ray/app
WORKDIR /home/ray/app
