package cli

import (
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/image/registryflags"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

const (
	withoutWebhook = "bypass it with --wrapper-image"
	busyboxCopy    = "--image-rewrite docker.io/library/busybox=REGISTRY/busybox"
	raiseTimeout   = "raise --timeout if it needs longer"
)

// Remedies has the advice for each kind of error, in terms of the plugin's flags and commands.
var Remedies = registryflags.Remedies.With(problem.Remedies{
	problem.ClusterUnreachable: "check that it is running, and --kubeconfig and --context",
	problem.ConnectionStalled:  "check your network or VPN, and try again",
	problem.Unauthorized:       "log in again, or check --kubeconfig and --context",
	problem.PodsForbidden:      "a RoleBinding to the stock ClusterRole edit grants it, or after install one to fnrunner-user",
	problem.Forbidden:          "ask the cluster's administrator for that RBAC permission",
	problem.ClusterForbidden: "only a ClusterRoleBinding grants that, " +
		"so name a namespace with -n or ask the cluster's administrator",
	problem.UpgradeRefused: "a proxy before the API server must pass on WebSocket or SPDY upgrades, " +
		"as `kubectl port-forward` needs too",
	problem.WebhookTooOld: "upgrade it with `kubectl fnrunner install --reuse-flags`",
	problem.TagUnchecked: "to run what is there, " +
		"pass --image-pull-policy IfNotPresent, or name the image by a version or a digest",
	problem.NamespaceNotFound: "create it, or choose another with -n",

	problem.CredentialPluginFailed: "see its messages above, and the kubeconfig's user",
	problem.CredentialPluginDenied: "if you trust it, allow it in kubectl's kuberc, which is $KUBERC or ~/.kube/kuberc",

	problem.WebhookMissing:        "install it with `kubectl fnrunner install --registry REPO`, or " + withoutWebhook + " IMAGE",
	problem.WebhookSkipsNamespace: "choose another namespace with -n, or pass --wrapper-image",
	problem.WebhookUnreachable: "a firewall may be blocking the API server from the pods: " +
		"open the webhook's port (10250 by default), or install with --webhook-port or --host-network",
	problem.WebhookPortTaken: "another server answers on the webhook's port, as the kubelet does on Fargate: " +
		"install with --webhook-port 9443",
	problem.WebhookDown: "the fnrunner webhook does not answer: run `kubectl fnrunner doctor`, or " + withoutWebhook,

	problem.NotIsolated: "leave out the flags or template settings that ask for this, " +
		"or ask the operator to put them in the cluster's template",

	problem.UploadImagePull: "the nodes must be able to pull busybox; name a copy with " + busyboxCopy,
	problem.UploadRefused: "to do without the upload, pass --wrapper-image or ask for `kubectl fnrunner install`; " +
		"if only the image is refused, name an allowed copy with " + busyboxCopy,

	problem.PodCountQuota: "each function needs a pod: make room with `kubectl fnrunner prune --idle`, or raise the quota",
	problem.PodSizeQuota:  "change the pod's size with --profile, --requests or --limits",

	problem.ImageLookup:      "an image that only the nodes can reach needs --entrypoint, or its command in a pod template",
	problem.ImagePull:        "check the image's name and platform; for a private one add --image-pull-secret",
	problem.WrapperImagePull: "the nodes must be able to pull the wrapper's image; for a private one add --image-pull-secret",
	problem.ImageNeverPull:   "load the image onto the node, or change --image-pull-policy",

	problem.PodNotReady:      "the limit is --pod-ready-timeout",
	problem.Sandboxed:        "call such pods from inside the cluster, with --runner, or leave the runtime class out",
	problem.PodBusy:          "add pods with --max-pods, or wait longer with --pod-ready-timeout",
	problem.OutOfMemory:      "raise its limit with --profile or --limits, or in the pod template",
	problem.RunnerTimeout:    raiseTimeout,
	problem.FunctionTimeout:  raiseTimeout,
	problem.TimeoutAmongPods: raiseTimeout + ", or pass --max-pods 1 if they compete for CPU",

	problem.ImagePush: "check the address, log in as for Docker, or allow the registry with --plain-http",

	problem.ScriptLanguage: "name its language with --runtime",
	problem.InstallScripts: "name a package of the registry, or allow it with --allow-install-scripts",

	problem.ReadOnlyRoot: "to let it write to a directory of its image, pass --writable DIR, " +
		"or with --runner or --pod list it in the pod's annotation fnrunner.dev/writable",
	problem.NetworkNotBlocked: "run it on a node that allows seccomp filters, " +
		"or pass --network (--allow-network for render and post-render)",

	problem.NonKRMFile:     "--skip-non-krm skips all such files",
	problem.NoKptfile:      "`render --recursive` renders the packages below it, and eval needs no Kptfile",
	problem.ExecNotAllowed: "must run with `--allow-exec` option to allow running function binaries",
	problem.PackageEmptied: "if that is meant, pass --allow-empty",
	problem.FailingResult:  "see --fail-on",
	problem.InvalidOutput:  "--trace DIR keeps the whole output",
})

// Explain appends the remedy to an error that does not have it yet. It returns nil for nil.
func Explain(err error) error {
	if evaluator.KindOf(err) == evaluator.TimedOut && problem.ReasonOf(err) == "" {
		err = &problem.Error{Reason: problem.FunctionTimeout, Err: err}
	}
	return Remedies.Add(err)
}
