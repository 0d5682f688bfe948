package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"

	"sbxd/internal/kube/egresspolicy"
)

// The errors of a Watched.
var (
	ErrUnknown = errors.New("the API server has not answered yet")
	errMissing = errors.New("it does not exist")
	ErrDenied  = errors.New("the agent may not read it")
)

// Watched is the latest state of one object. While the API server is away, it stays as it was.
type Watched[T any] struct {
	mu      sync.Mutex
	value   T
	err     error
	changed func()
}

// Get returns the object.
func (w *Watched[T]) Get() (T, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.value, w.err
}

func (w *Watched[T]) set(value T, err error) {
	w.mu.Lock()
	w.value, w.err = value, err
	w.mu.Unlock()
	w.changed()
}

func listWatch(resource dynamic.ResourceInterface, selector fields.Selector, failed func(error)) *cache.ListWatch {
	return &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.FieldSelector = selector.String()
			list, err := resource.List(ctx, options)
			if err != nil {
				failed(err)
			}
			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.FieldSelector = selector.String()
			return resource.Watch(ctx, options)
		},
	}
}

// watchOne asks for one object by its name, as kubelet does, so the cost does not grow with the cluster.
func watchOne[T any](ctx context.Context, resource dynamic.ResourceInterface, name string, changed func()) *Watched[T] {
	var none T
	w := &Watched[T]{err: ErrUnknown, changed: changed}
	store := cache.NewUndeltaStore(func(found []any) {
		if len(found) == 0 {
			w.set(none, errMissing)
		} else {
			w.set(decode[T](found[0].(*unstructured.Unstructured)))
		}
	}, cache.MetaNamespaceKeyFunc)
	source := listWatch(resource, fields.OneTermEqualSelector("metadata.name", name), func(err error) {
		// An API server that is starting refuses everybody for a moment, which must not take keys away.
		if _, last := w.Get(); errors.Is(last, ErrUnknown) && apierrors.IsForbidden(err) {
			w.set(none, ErrDenied)
		} else if errors.Is(last, ErrUnknown) {
			w.set(none, fmt.Errorf("%w: %w", ErrUnknown, err))
		}
	})
	go cache.NewReflector(source, &unstructured.Unstructured{}, store, 0).RunWithContext(ctx)
	return w
}

// Policy watches a policy until ctx ends. changed must not block.
func (c *Cluster) Policy(ctx context.Context, namespace, name string, changed func()) *Watched[egresspolicy.Object] {
	return watchOne[egresspolicy.Object](ctx, c.client.Resource(policies).Namespace(namespace), name, changed)
}

// Secret is a Secret.
type Secret struct{ Data map[string][]byte }

// Secret watches a Secret, as Policy does a policy.
func (c *Cluster) Secret(ctx context.Context, namespace, name string, changed func()) *Watched[Secret] {
	return watchOne[Secret](ctx, c.client.Resource(secrets).Namespace(namespace), name, changed)
}

// Settings is the chart's ConfigMap.
type Settings struct {
	Data struct {
		Config    string `json:"config.json"` // the administrator's settings
		Uninstall string `json:"uninstall"`
	}
}

// Settings watches the settings, as Policy does a policy.
func (c *Cluster) Settings(ctx context.Context, changed func()) *Watched[Settings] {
	return watchOne[Settings](ctx, c.client.Resource(configMaps).Namespace(c.namespace), name, changed)
}
