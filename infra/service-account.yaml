# The identity of Ray's pods. KubeRay grants it what the autoscaler needs; the role holds bucket-policy.json's rights.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: lakeloc
  annotations:
    eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/lakeloc
