# All that `olm-upgrade operators` needs. Create it in each namespace, and bind it there:
#   kubectl apply -n NAMESPACE -f manifests/operators-role.yaml
#   kubectl create rolebinding -n NAMESPACE olm-upgrade-operators --role olm-upgrade-operators --user USER
#
# The checks of CRDs and their objects, and making a namespace, an OperatorGroup or a catalog, take further rights.
# Each command names what it lacks.
#
# A pin is a ClusterServiceVersion, and whoever may create one can have OLM run any pod in the namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: olm-upgrade-operators
rules:
  - apiGroups: [operators.coreos.com]
    resources: [subscriptions]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [operators.coreos.com]
    resources: [subscriptions/status, clusterserviceversions/status]
    verbs: [patch]
  - apiGroups: [operators.coreos.com]
    resources: [installplans]
    verbs: [list, watch, patch, delete]
  - apiGroups: [operators.coreos.com]
    resources: [clusterserviceversions]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [operators.coreos.com]
    resources: [operatorgroups, catalogsources]
    verbs: [list]
  # To detect an operator that reports Upgradeable=False before its upgrade is approved.
  - apiGroups: [operators.coreos.com]
    resources: [operatorconditions]
    verbs: [list, watch]
  # To see that an operator stays up, to recreate a Deployment whose selector changes, and to clear up after a rollback.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list, watch, delete]
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [list, watch]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [get, list, delete]
  # To try an operator's pods and images before it is approved.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, create, delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [security.openshift.io]
    resources: [podsecuritypolicysubjectreviews]
    verbs: [create]
  # To restore additions to a ServiceAccount that an upgrade overwrites.
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get, patch]
  - apiGroups: [packages.operators.coreos.com]
    resources: [packagemanifests]
    verbs: [list]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [olm-upgrade-operators]
    verbs: [get, list, watch, update, delete]
---
# Optional, for the namespace of the catalogs (olm, or openshift-marketplace): with it, a bundle can be read
# before it is approved, `explain` sees dead catalogs and quotas there, and `refresh` retries unpack Jobs.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: olm-upgrade-catalogs
rules:
  - apiGroups: [operators.coreos.com]
    resources: [catalogsources]
    verbs: [list]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch, delete]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
  - apiGroups: [""]
    resources: [resourcequotas, events]
    verbs: [list]
