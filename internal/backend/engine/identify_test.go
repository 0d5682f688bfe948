package engine

import (
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/require"

	"sbxd/internal/backend/oci"
)

func TestPodmanIsKnownWithoutItsAnnotation(t *testing.T) {
	annotations := map[string]string{"io.container.manager": "other", policyAnnotation: "wide"}
	_, err := identify("1", &oci.Config{Bundle: t.TempDir() + "/vfs-containers/1/userdata", Spec: specs.Spec{Annotations: annotations}})
	require.ErrorContains(t, err, "may be the image's")
}
