# Leaves the pods to a scheduler of your own.
schedulerName: bin-packer
