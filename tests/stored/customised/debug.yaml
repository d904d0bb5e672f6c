target: {kind: Deployment, name: catalog-operator}
patch: [{op: add, path: /spec/template/spec/containers/0/args/-, value: --debug}]
