FROM docker.io/library/python:3.15-slim AS build
COPY pyproject.toml README.md LICENSE /src/
COPY olm_upgrade /src/olm_upgrade
RUN python -m venv /opt/olm-upgrade && /opt/olm-upgrade/bin/pip install --no-cache-dir /src

FROM docker.io/library/python:3.15-slim
COPY --from=build /opt/olm-upgrade /opt/olm-upgrade
ENV PATH=/opt/olm-upgrade/bin:$PATH OLM_UPGRADE_CACHE=/tmp/cache
# Numeric, so that the kubelet can verify runAsNonRoot for a pod without runAsUser.
USER 65532:65532
ENTRYPOINT ["olm-upgrade"]
