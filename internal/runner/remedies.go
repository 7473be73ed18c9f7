package runner

import (
	"github.com/kubectl-fnrunner/fnrunner/internal/image/registryflags"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

const (
	grantPermission = "add it to the Role of the runner's ServiceAccount"
	pullSecret      = "for a private one set --enable-private-registries, or imagePullSecrets in the pod template"
)

// remedies tell the runner's operator what to change for each kind of failure.
var remedies = registryflags.Remedies.With(problem.Remedies{
	problem.ClusterUnreachable: "check the API server, and the runner's connection to it",
	problem.ConnectionStalled:  "check the pod's node, and the network between it and the runner",
	problem.Unauthorized:       "check the token of the runner's ServiceAccount",
	problem.PodsForbidden:      grantPermission,
	problem.Forbidden:          grantPermission,
	problem.NamespaceNotFound:  "create it, or change --pod-namespace",
	problem.PodCountQuota:      "raise the quota, or lower --pod-ttl so that idle pods go sooner",
	problem.PodSizeQuota:       "change the function's resources in the pod template, the FunctionConfig or --pod-cache-config",
	problem.ImagePull:          "check the image's name and platform; " + pullSecret,
	problem.WrapperImagePull:   "the nodes must be able to pull WRAPPER_SERVER_IMAGE; " + pullSecret,
	problem.ImageDenied:        pullSecret,
	problem.ImageNeverPull:     "load the image onto the node, or change imagePullPolicy in the pod template",
	problem.PodNotReady:        "the limit is the runner's --pod-ready-timeout",
	problem.TagUnchecked:       "warm pods answer without the registry only for a digest or a full version, or within --tag-ttl",
	problem.PodBusy:            "raise maxPods in the pod template, and the FunctionConfig's maxParallelExecutions if it has that",
	problem.OutOfMemory: "raise the memory limit in the pod template, " +
		"or in the FunctionConfig or --pod-cache-config if that sets one",
	problem.ImageLookup: "an image that only the nodes can reach needs its command in the pod template, " +
		"and a full version or a digest",
	problem.InstallScripts: "name a package of the registry, or allow it with the runner's --allow-install-scripts",
})
