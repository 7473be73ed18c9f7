package fnruntime

import (
	"errors"
	"fmt"
	"testing"

	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

func TestAnErrorWrapsTheClassOfItsReason(t *testing.T) {
	classes := []error{
		ErrInvalidImage, ErrImagePull, ErrNoWebhook, ErrUnreachable, ErrForbidden, ErrQuota, ErrNoPodInTime, ErrOutOfMemory,
	}
	for reason, want := range map[problem.Reason]error{
		problem.InvalidImage:       ErrInvalidImage,
		problem.ImagePull:          ErrImagePull,
		problem.CatalogMoved:       ErrImagePull,
		problem.WebhookDown:        ErrNoWebhook,
		problem.ClusterUnreachable: ErrUnreachable,
		problem.PodsForbidden:      ErrForbidden,
		problem.PodCountQuota:      ErrQuota,
		problem.PodBusy:            ErrNoPodInTime,
		problem.OutOfMemory:        ErrOutOfMemory,
		problem.RunnerTimeout:      nil,
	} {
		t.Run(string(reason), func(t *testing.T) {
			err := publicError(fmt.Errorf("outer: %w", problem.New(reason, "inner")))
			if err.Error() != "outer: inner" {
				t.Errorf("the text became %q", err)
			}
			for _, class := range classes {
				if errors.Is(err, class) != errors.Is(want, class) {
					t.Errorf("errors.Is is wrong for %q", class)
				}
			}
		})
	}
}
