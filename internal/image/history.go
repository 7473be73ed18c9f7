package image

import (
	"regexp"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

var tmpInStep = regexp.MustCompile(`(^|[^\w.-])tmp\b`)

func usesTmp(file *v1.ConfigFile) bool {
	namesTmp := func(step v1.History) bool { return tmpInStep.MatchString(step.CreatedBy) }
	return slices.ContainsFunc(file.History, namesTmp) || tmpInStep.MatchString(file.Config.WorkingDir)
}
