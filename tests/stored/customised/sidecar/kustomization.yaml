kind: Kustomization
patches:
  - target: {kind: Deployment, name: olm-operator}
    patch: |
      kind: Deployment
      metadata: {name: any}
      spec:
        template:
          spec:
            volumes:
              - {name: scratch, emptyDir: {sizeLimit: 0.5Gi}}
              - {name: identity, projected: {sources: [{serviceAccountToken: {path: token}}]}}
            containers:
              - name: logs
                image: corp.example/logs:1
                tty: false
                securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
