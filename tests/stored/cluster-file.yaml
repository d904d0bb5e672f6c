olm:
  version: v0.91.0
  defaultCatalog: false
  imageMirrors: {registry.example: corp.example}
  patches:
    - target: {kind: Deployment, name: catalog-operator}
      patch: |
        - {op: add, path: /spec/template/spec/containers/0/args/-, value: --debug}
    - patch: {kind: OLMConfig, metadata: {name: cluster}, spec: {features: {disableCopiedCSVs: true}}}
catalogs:
  - {name: corp, image: "corp.example/catalog:2027"}
operators:
  - package: etcd
    namespace: db
    version: 0.9.4
    channel: stable
    catalog: olm/corp
    watch: [db, apps]
    config:
      env: [{name: LOG_LEVEL, value: debug}]
  - {package: certs, namespace: operators}
