package runner

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/templates"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

// errNotRead is the state of each part of the config before the first reload.
var errNotRead = errors.New("the runner's configuration has not been read yet")

// reload reads the config again, and puts it to use if it has changed. A part that cannot be read keeps its
// last good version, so an outage of the API server changes nothing. The runner polls because Porch's
// Role does not allow it to watch ConfigMaps.
func (s *service) reload(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, kube.RequestLimit)
	defer cancel()
	last := s.current.Load().config
	next := *last
	if s.opts.usePods {
		s.reloadClusterTemplate(ctx, &next)
		s.reloadTemplate(ctx, &next)
		s.reloadPodCache(&next)
		if err := s.copyPullSecret(ctx); err != nil {
			s.logError("cannot create or update the pull secret", err)
		}
	}
	s.reloadFunctionConfigs(ctx, &next)
	if !reflect.DeepEqual(last, &next) {
		s.use(&next)
	}
}

// isAbsent reports whether an optional object counts as missing. Porch's older Roles may not read the newer
// objects at all. But if the object was read before, losing the RBAC permission is no sign that it has gone.
func isAbsent(err error, wasRead bool) bool {
	return apierrors.IsNotFound(err) || (apierrors.IsForbidden(err) && !wasRead)
}

// reloadClusterTemplate reads the template in fnrunner's own namespace, which Porch's Role may not read.
func (s *service) reloadClusterTemplate(ctx context.Context, next *config) {
	last := next.template.Cluster()
	template, err := templates.LoadCluster(ctx, s.cluster.core)
	if err == nil || isAbsent(err, last != nil) {
		next.template = next.template.Over(template)
		next.clusterTemplateErr = nil
		return
	}
	s.logError("cannot read the cluster's template", err)
	// A template that is broken from its creation has no good version to fall back on.
	isNewAndBroken := errors.Is(err, templates.ErrBrokenCluster) && (last == nil || last.Source == "")
	if next.clusterTemplateErr != nil || isNewAndBroken {
		next.clusterTemplateErr = err
	}
}

// reloadTemplate reads the ConfigMap of --function-pod-template, or else Porch's two base templates.
func (s *service) reloadTemplate(ctx context.Context, next *config) {
	var template podspec.Template
	var err error
	if s.opts.templateName != "" {
		template, err = templates.LoadConfigMap(ctx, s.cluster.core, s.cluster.ownNamespace, s.opts.templateName)
	} else {
		template, err = templates.LoadRunner(ctx, s.cluster.core, s.opts.namespace, templates.IsPodTemplate(next.template))
	}
	if err == nil {
		next.template = template.Over(next.template.Cluster())
		next.templateErr = nil
		return
	}
	s.logError("cannot read the pod template", err)
	if next.templateErr != nil {
		next.templateErr = fmt.Errorf("the pod template: %w", kube.Explain(err))
	}
}

func (s *service) reloadPodCache(next *config) {
	entries, err := readPodCache(s.opts.podCacheFile)
	if err != nil {
		s.logError("cannot read --pod-cache-config", err)
		return
	}
	next.podCache = entries
}

// readPodCache treats a missing file as empty.
func readPodCache(file string) ([]podCacheEntry, error) {
	text, err := os.ReadFile(file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return parsePodCache(text)
}

func (s *service) reloadFunctionConfigs(ctx context.Context, next *config) {
	functions, err := s.readFunctionConfigs(ctx)
	if err == nil || isAbsent(err, len(next.functions) > 0) {
		next.functions = functions
		next.functionsErr = nil
		return
	}
	s.logError("cannot read the FunctionConfigs", err)
	if next.functionsErr != nil {
		next.functionsErr = fmt.Errorf("the FunctionConfigs: %w", kube.Explain(err))
	}
}

// readFunctionConfigs lists and acknowledges the FunctionConfigs. It leaves out those that are being deleted.
func (s *service) readFunctionConfigs(ctx context.Context) ([]functionConfig, error) {
	client := s.cluster.dynamic.Resource(functionConfigResource).Namespace(s.opts.namespace)
	list, err := client.List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	var functions []functionConfig
	for _, object := range list.Items {
		f, err := parseFunctionConfig(&object, s.opts.prefix)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", object.GetName(), err)
		}
		if err := acknowledge(ctx, client, &object); err != nil {
			s.log.Warn("cannot update a FunctionConfig", "name", object.GetName(), "error", err.Error())
		}
		if object.GetDeletionTimestamp() == nil {
			functions = append(functions, f)
		}
	}
	return functions, nil
}
