# Create the Secret first. docs/kubernetes.md lists its keys.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [pullarm.yml]
images:
  - name: pullarm
    newName: registry.example.com/pullarm
    newTag: 0.1.0
configMapGenerator:
  - name: pullarm
    literals:
      - PULLARM_LOG_DIR=s3://BUCKET/pullarm
      - AWS_REGION=us-east-1
