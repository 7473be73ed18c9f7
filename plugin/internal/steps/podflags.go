package steps

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine"
	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/templates"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// PodFlags are the flags of every command that may create a pod.
type PodFlags struct {
	NamingFlags
	// ReadyTimeout bounds the wait for a pod.
	ReadyTimeout time.Duration

	template                 string
	templateFile             string
	podSpecs                 []string
	wrapperImage, entrypoint string
	// PullPolicy is the unparsed value of --image-pull-policy.
	PullPolicy           string
	profile              string
	requests, limits     []string
	labels, annotations  []string
	secrets, pullSecrets []string
	serviceAccount       string
	ttl                  time.Duration
	concurrency, maxPods int
	service              bool
	writable             []string
}

// Add declares the flags.
func (f *PodFlags) Add(cmd *cobra.Command) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.StringVar(&f.template, "function-pod-template", "",
		"The ConfigMap or PodTemplate (`[NAMESPACE/]NAME`) to use as the pod template "+
			"(default "+templates.DefaultName+", if it can be read)")
	flags.StringVar(&f.templateFile, "template-file", "",
		"A `FILE` with a Pod, a PodTemplate or a ConfigMap, in place of the namespace's pod template")
	flags.StringArrayVar(&f.podSpecs, "pod-spec", nil, "A `FILE` of strategic merge patches to apply to the pod template")
	flags.StringVar(&f.wrapperImage, "wrapper-image", "",
		"Take the wrapper from this `IMAGE`, so that neither the webhook nor an upload is needed")
	flags.StringVar(&f.entrypoint, "entrypoint", "",
		"Run this `COMMAND` in the image, and skip the registry lookup; for an image that only the nodes have")
	flags.StringVar(&f.PullPolicy, "image-pull-policy", "",
		"When to check whether a tag has moved (`POLICY`): Always, or never with IfNotPresent and Never "+
			"(default: only for floating tags, such as latest)")
	flags.StringVar(&f.profile, "profile", "", "The pod's `SIZE`: XS, S, M, L or XL")
	flags.StringSliceVar(&f.requests, "requests", nil, "Resource requests, such as cpu=100m,memory=256Mi (`NAME=AMOUNT`)")
	flags.StringSliceVar(&f.limits, "limits", nil, "Resource limits, such as memory=4Gi (`NAME=AMOUNT`)")
	flags.StringArrayVar(&f.secrets, "secret-mount", nil,
		"Mount a Secret read-only, for all steps or only those named (`[STEP=]NAME:PATH`)")
	flags.StringSliceVar(&f.writable, "writable", nil, "Let the function write to this `DIR` of its image, which is reset like /tmp")
	flags.StringVar(&f.serviceAccount, "service-account", "", "Run as the ServiceAccount `NAME`, with its token")
	flags.StringSliceVar(&f.pullSecrets, "image-pull-secret", nil, "The `NAME` of a Secret with which images are pulled")
	flags.StringArrayVar(&f.labels, "pod-label", nil, "A label for the pods (`KEY=VALUE`)")
	flags.StringArrayVar(&f.annotations, "pod-annotation", nil, "An annotation for the pods (`KEY=VALUE`)")
	flags.DurationVar(&f.ttl, "ttl", 0, "How long a pod may be idle before it exits (default "+podspec.DefaultTTL.String()+")")
	flags.IntVar(&f.concurrency, "pod-concurrency", 0, "How many calls a pod runs at once (default 1)")
	flags.IntVar(&f.maxPods, "max-pods", 0,
		"How many pods a slow, busy function may grow to (default: the template's maxPods, or 16)")
	flags.DurationVar(&f.ReadyTimeout, "pod-ready-timeout", pool.DefaultReadyTimeout,
		"How long a call may wait for a pod to start, or for a busy one")
	flags.BoolVar(&f.service, "service", false, "Give each pod a Service, and let the cluster call it")
	flags.StringVar(&f.scripts.Secret, "package-secret", "",
		"The `NAME` of a Secret with the pip.conf or .npmrc for scripts' dependencies")
	flags.BoolVar(&f.scripts.InstallScripts, "allow-install-scripts", false,
		"Let scripts' dependencies run code while they are installed")
	cli.MarkPaths(flags, "template-file", "pod-spec")
	cli.Group(cmd, cli.PodSettings, func() {
		cli.AddSettings(cmd.Flags(), flags)
		f.NamingFlags.Add(cmd)
	})
	cli.CompleteWords(cmd, "profile", "XS", "S", "M", "L", "XL")
	cli.CompleteWords(cmd, "image-pull-policy", "Always", "IfNotPresent", "Never")
}

// settings parses the flags, and reads the overlay files. Its error lists every invalid flag.
func (f *PodFlags) settings() (s podspec.Settings, warnings []string, err error) {
	var errs []error
	check := func(name string, err error) { errs = append(errs, cli.FlagError(name, err)) }
	s = podspec.Settings{
		WrapperImage:   f.wrapperImage,
		ServiceAccount: f.serviceAccount,
		PullSecrets:    f.pullSecrets,
		TTL:            f.ttl,
		Concurrency:    f.concurrency,
		Service:        f.service,
		Writable:       f.writable,
	}
	for _, dir := range f.writable {
		check("writable", podspec.CheckWritable(dir))
	}
	if f.wrapperImage != "" {
		_, err := image.Parse(f.wrapperImage)
		check("wrapper-image", err)
	}
	if f.entrypoint != "" {
		s.Entrypoint, err = pipeline.SplitExec(f.entrypoint)
		check("entrypoint", err)
	}
	if f.profile != "" {
		s.Requests, s.Limits, err = podspec.Profile(f.profile)
		check("profile", err)
	}
	s.PullPolicy, err = parsePullPolicy(f.PullPolicy)
	check("image-pull-policy", err)
	s.Requests, err = parseResources(s.Requests, f.requests)
	check("requests", err)
	s.Limits, err = parseResources(s.Limits, f.limits)
	check("limits", err)
	s.Labels, err = cli.ParsePairs(f.labels)
	check("pod-label", err)
	s.Annotations, err = cli.ParsePairs(f.annotations)
	check("pod-annotation", err)
	forAll, _ := f.secretMounts()
	for _, text := range forAll {
		secret, err := parseSecretMount(text)
		check("secret-mount", err)
		s.Secrets = append(s.Secrets, secret)
	}
	for _, name := range f.podSpecs {
		text, err := cli.ReadSmallFile(name)
		if err != nil {
			check("pod-spec", err)
			continue
		}
		overlays, overlayWarnings, err := templating.ParseOverlays(name, text)
		errs = append(errs, err)
		warnings = append(warnings, overlayWarnings...)
		s.Overlays = append(s.Overlays, overlays...)
		s.OverlaySource = "--pod-spec"
	}
	return s, warnings, errors.Join(errs...)
}

// secretMounts splits the values of --secret-mount into those for all steps and those with a STEP= prefix. An "=" inside
// the path is no such prefix.
func (f *PodFlags) secretMounts() (forAll, forSteps []string) {
	for _, text := range f.secrets {
		if step, _, ok := strings.Cut(text, "="); ok && !strings.Contains(step, ":/") {
			forSteps = append(forSteps, text)
		} else {
			forAll = append(forAll, text)
		}
	}
	return forAll, forSteps
}

func parseSecretMount(text string) (podspec.SecretMount, error) {
	name, target, _ := strings.Cut(text, ":")
	if len(validation.IsDNS1123Subdomain(name)) > 0 || !path.IsAbs(target) {
		return podspec.SecretMount{}, fmt.Errorf("%q must be a Secret's name, a colon and an absolute path", text)
	}
	return podspec.SecretMount{Name: name, Path: target}, nil
}

func (f *PodFlags) validate() error {
	var refuse cli.Refusals
	refuse.If(f.ttl != 0 && f.ttl < time.Second, "--ttl: %s is too short; give at least 1s", f.ttl)
	refuse.If(f.ReadyTimeout <= 0, "--pod-ready-timeout: %s must be positive", f.ReadyTimeout)
	refuse.If(f.concurrency < 0, "--pod-concurrency: %d must be at least 1", f.concurrency)
	refuse.If(f.maxPods < 0, "--max-pods: %d must be at least 1", f.maxPods)
	refuse.If(f.template != "" && f.templateFile != "",
		"--function-pod-template and --template-file both name the template; use --pod-spec to add to one")
	return refuse.Err()
}

// templateChoice returns the template that the flags name, and reads the file of --template-file.
func (f *PodFlags) templateChoice() (engine.TemplateChoice, error) {
	choice := engine.TemplateChoice{Name: f.template}
	if f.templateFile == "" {
		return choice, nil
	}
	text, err := cli.ReadSmallFile(f.templateFile)
	if err != nil {
		return choice, cli.FlagError("template-file", err)
	}
	template, err := templates.FromFile(f.templateFile, text)
	choice.File = &template
	return choice, err
}

func parsePullPolicy(text string) (corev1.PullPolicy, error) {
	for _, policy := range []corev1.PullPolicy{"", corev1.PullAlways, corev1.PullIfNotPresent, corev1.PullNever} {
		if strings.EqualFold(text, string(policy)) {
			return policy, nil
		}
	}
	return "", fmt.Errorf("%q must be Always, IfNotPresent or Never", text)
}

func parseResources(base corev1.ResourceList, texts []string) (corev1.ResourceList, error) {
	list := corev1.ResourceList{}
	maps.Copy(list, base)
	for _, text := range texts {
		name, amount, _ := strings.Cut(strings.TrimSpace(text), "=")
		quantity, err := resource.ParseQuantity(amount)
		if err != nil || name == "" || quantity.Sign() < 0 {
			return nil, fmt.Errorf("%q must be NAME=AMOUNT, such as cpu=500m or memory=1Gi", text)
		}
		if name == string(corev1.ResourceMemory) && !quantity.IsZero() && quantity.Value() < 1<<20 {
			return nil, fmt.Errorf("%q is under a megabyte; write Mi or Gi after the number", text)
		}
		list[corev1.ResourceName(name)] = quantity
	}
	return list, nil
}
