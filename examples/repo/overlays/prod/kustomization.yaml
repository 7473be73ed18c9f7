namespace: prod
resources:
- ../base
# This lets a finding name the source file.
buildMetadata: [originAnnotations]
