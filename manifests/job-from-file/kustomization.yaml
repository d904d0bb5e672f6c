# A base for a Job that runs `apply -f`. In your overlay, set the image, and make the ConfigMap `cluster-file` in the
# namespace olm-upgrade, with the key cluster.yaml and one for each patch file that it names.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../job
patches:
  - target: {kind: Job}
    patch: |
      - op: replace
        path: /spec/template/spec/containers/0/args
        value: [apply, --file, /cluster-file/cluster.yaml, --yes]
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts/-
        value: {name: cluster-file, mountPath: /cluster-file, readOnly: true}
      - op: add
        path: /spec/template/spec/volumes/-
        value: {name: cluster-file, configMap: {name: cluster-file}}
  - target: {kind: ClusterRole}
    patch: |
      # An upgrade is checked against the operator's own objects, which can be of any kind.
      - op: add
        path: /rules/-
        value: {apiGroups: ["*"], resources: ["*"], verbs: [get, list, watch]}
      # What a failed version leaves behind.
      - op: add
        path: /rules/-
        value:
          apiGroups: [batch, admissionregistration.k8s.io, apiregistration.k8s.io]
          resources: [jobs, validatingwebhookconfigurations, mutatingwebhookconfigurations, apiservices]
          verbs: [delete]
      # A namespace that a failed run created, if it is still empty.
      - op: add
        path: /rules/-
        value: {apiGroups: [""], resources: [namespaces], verbs: [delete]}
      # Each namespace's lock.
      - op: add
        path: /rules/-
        value:
          apiGroups: [coordination.k8s.io]
          resources: [leases]
          resourceNames: [olm-upgrade-operators]
          verbs: [update, delete]
