package engine

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"sbxd/internal/api"
	"sbxd/internal/backend/oci"
)

// A runtime is told neither a container's name nor its ports, and an engine cannot be asked while it waits for the
// runtime. So these come from the engine's own files.

const policyAnnotation = "sbxd.policy"

type container struct {
	engine, name string
	published    []api.OpenPort
}

func identify(id string, config *oci.Config) (container, error) {
	// Podman leaves that annotation as it is if the image has one.
	if config.Annotations["io.container.manager"] == "libpod" || strings.HasSuffix(config.Bundle, "-containers/"+id+"/userdata") {
		return identifyPodmans(id, config)
	}
	for _, m := range config.Mounts {
		if dir := filepath.Dir(m.Source); filepath.Base(dir) == id && filepath.Base(filepath.Dir(dir)) == "containers" {
			return identifyDockers(dir)
		}
	}
	return container{engine: "runc", name: id}, nil
}

func readJSON[T dockerContainer | dockerHost | []podmanContainer | manifest](path string) (value T, err error) {
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, &value)
	}
	return value, err
}

type (
	dockerContainer struct {
		Name   string
		Config struct{ ExposedPorts map[string]struct{} }
	}
	dockerHost struct {
		PortBindings    map[string][]struct{}
		PublishAllPorts bool
	}
)

func identifyDockers(dir string) (container, error) {
	described, err1 := readJSON[dockerContainer](filepath.Join(dir, "config.v2.json"))
	host, err2 := readJSON[dockerHost](filepath.Join(dir, "hostconfig.json"))
	if err := errors.Join(err1, err2); err != nil {
		return container{}, fmt.Errorf("read Docker's record of it: %w", err)
	}
	c := container{engine: "docker", name: strings.TrimPrefix(described.Name, "/")}
	publish := func(text string) {
		number, protocol, _ := strings.Cut(text, "/")
		if port, err := strconv.ParseUint(number, 10, 16); err == nil && port != 0 && protocol != "sctp" {
			c.published = append(c.published, api.OpenPort{Port: uint16(port), UDP: protocol == "udp"})
		}
	}
	for port := range host.PortBindings {
		publish(port)
	}
	for port := range described.Config.ExposedPorts {
		if host.PublishAllPorts {
			publish(port)
		}
	}
	return c, nil
}

type (
	podmanContainer struct {
		ID, Image string
		Names     []string
	}
	manifest struct{ Annotations map[string]string }
)

// identifyPodmans opens every port to all but the container's neighbours. Podman has the published ones only in its
// database, and passes no others on.
func identifyPodmans(id string, config *oci.Config) (container, error) {
	c := container{engine: "podman", name: fmt.Sprintf("%.12s", id), published: []api.OpenPort{{}, {UDP: true}}}
	if config.Annotations["io.kubernetes.cri-o.SandboxID"] != "" || config.Annotations["io.kubernetes.cri-o.ContainerType"] == "sandbox" {
		return c, errors.New("the containers of a pod share one network; run it outside the pod")
	}
	store := filepath.Dir(filepath.Dir(config.Bundle)) // the bundle is DRIVER-containers/ID/userdata
	var found *podmanContainer
	for _, index := range []string{"containers.json", "volatile-containers.json"} {
		all, _ := readJSON[[]podmanContainer](filepath.Join(store, index)) // one of them is enough
		if i := slices.IndexFunc(all, func(c podmanContainer) bool { return c.ID == id }); i >= 0 {
			found = &all[i]
			c.name = cmp.Or(append(found.Names, c.name)...)
		}
	}
	if _, chosen := config.Annotations[policyAnnotation]; !chosen || found != nil && found.Image == "" {
		return c, nil
	}
	// Podman copies an image's annotations to its containers, where they look like the user's.
	const remedy = "choose the policy with --runtime-flag sbxd-policy=NAME instead"
	if found == nil {
		return c, errors.New("Podman's record of it is not where it is expected, so its annotation may be the image's; " + remedy) //nolint:staticcheck // It is a name.
	}
	image, err := readJSON[manifest](filepath.Join(strings.TrimSuffix(store, "containers")+"images", found.Image, "manifest"))
	if err != nil {
		return c, fmt.Errorf("its annotation may be the image's, whose manifest cannot be read (%w); %s", err, remedy)
	}
	if _, has := image.Annotations[policyAnnotation]; has {
		return c, errors.New("its image has the annotation " + policyAnnotation + ", and an image may not choose its policy; use another image")
	}
	return c, nil
}
