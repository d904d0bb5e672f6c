# OLM's own role grants everything, so `escalate` and `bind` are needed, and this account is as good as cluster-admin.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: olm-upgrade
  namespace: olm-upgrade
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: olm-upgrade
rules:
  - apiGroups: [""]
    resources: [serviceaccounts, configmaps, services, pods]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [apps, networking.k8s.io, operators.coreos.com, cert-manager.io]
    resources: ["*"]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, create, update, patch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions, customresourcedefinitions/status]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles, clusterrolebindings, roles, rolebindings]
    verbs: [get, list, create, update, patch, delete, escalate, bind]
  - apiGroups: ["", apiregistration.k8s.io, discovery.k8s.io, packages.operators.coreos.com]
    resources: [nodes, events, pods/log, apiservices, endpointslices, packagemanifests]
    verbs: [get, list, watch]
  # The record and the lock. `create` cannot be limited by name.
  - apiGroups: ["", coordination.k8s.io]
    resources: [secrets, leases]
    verbs: [create]
  - apiGroups: ["", coordination.k8s.io]
    resources: [secrets, leases]
    resourceNames: [olm-upgrade]
    verbs: [get, list, watch, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: olm-upgrade
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: olm-upgrade
subjects:
  - kind: ServiceAccount
    name: olm-upgrade
    namespace: olm-upgrade
