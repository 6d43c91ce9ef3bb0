# All that Airflow's workers need in the namespace of the encoder pods. Bind it to their service account.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: latentprep-encoders
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
  # Only if pods get their keys from Airflow connections.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, delete]
