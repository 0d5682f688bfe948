package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"sbxd/internal/kube/egresspolicy"
	"sbxd/internal/policy"
	"sbxd/internal/policy/config"
)

// KeepStatuses writes the status of every policy, until ctx ends. It is the cluster's one watcher of them all, and
// nothing depends on it: each agent checks for itself.
func (c *Cluster) KeepStatuses(ctx context.Context) {
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[string]())
	defer context.AfterFunc(ctx, queue.ShutDown)()
	enqueue := func(object any) { queue.Add(cache.MetaObjectToName(object.(*unstructured.Unstructured)).String()) }
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: listWatch(c.client.Resource(policies), fields.Everything(), func(error) {}), ObjectType: &unstructured.Unstructured{},
		Handler: cache.ResourceEventHandlerFuncs{AddFunc: enqueue, UpdateFunc: func(_, now any) { enqueue(now) }},
	})
	go informer.RunWithContext(ctx)
	settings := c.Settings(ctx, func() {
		for _, key := range store.ListKeys() {
			queue.Add(key)
		}
	})
	var text string
	var bounds policy.Bounds
	var boundsErr error
	for key, ended := queue.Get(); !ended; key, ended = queue.Get() {
		current, err := settings.Get()
		if current.Data.Config != text {
			text = current.Data.Config
			bounds, boundsErr = config.Bounds("config.json", []byte(text))
		}
		if object, exists, _ := store.GetByKey(key); exists && !errors.Is(err, ErrUnknown) { // it never fails
			if err := c.writeStatus(ctx, object.(*unstructured.Unstructured), bounds, boundsErr); err != nil && !apierrors.IsNotFound(err) {
				slog.Error("write a status", "policy", key, "err", err)
				queue.AddRateLimited(key)
			} else {
				queue.Forget(key)
			}
		}
		queue.Done(key)
	}
}

// BadSettings says what follows from an error in the chart's settings.
func BadSettings(err error) error {
	return fmt.Errorf("nothing is allowed until the chart's settings are corrected: %w", err)
}

func (c *Cluster) writeStatus(ctx context.Context, object *unstructured.Unstructured, bounds policy.Bounds, boundsErr error) error {
	p, err := decode[egresspolicy.Object](object)
	if err != nil {
		return err
	}
	status := p.Judge(bounds)
	if boundsErr != nil {
		status.Warnings = []string{BadSettings(boundsErr).Error()}
	}
	if reflect.DeepEqual(status, p.Status) {
		return nil
	}
	patch, err := json.Marshal(map[string]egresspolicy.Status{"status": status})
	if err == nil {
		_, err = c.client.Resource(policies).Namespace(p.Metadata.Namespace).Patch(ctx, p.Metadata.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	}
	return err
}
