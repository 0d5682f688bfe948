package egresspolicy

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sbxd/internal/policy"
)

// Status says what the schema cannot.
type Status struct {
	Conditions []metav1.Condition `json:"conditions"`
	Warnings   []string           `json:"warnings"` // about rules that have no effect
}

// Judge returns the status that the policy should have under the cluster's rules.
func (o Object) Judge(bounds policy.Bounds) Status {
	const mostWarnings = 20
	status := Status{Conditions: slices.Clone(o.Status.Conditions)}
	valid := metav1.Condition{Type: "Valid", Status: metav1.ConditionTrue, Reason: "Valid", ObservedGeneration: o.Metadata.Generation}
	c, err := Compile(o.Spec)
	var p *policy.Policy
	if err == nil {
		p, err = c.file.Policy(c.Policy.Inspect, bounds)
	}
	if err != nil {
		valid.Status, valid.Reason, valid.Message = metav1.ConditionFalse, "Invalid", fmt.Sprintf("%.2000s", err.Error())
	} else if warnings := p.DenyWarnings(c.file.Allow, "remove it"); len(warnings) > 0 {
		status.Warnings = warnings[:min(len(warnings), mostWarnings)]
	}
	meta.SetStatusCondition(&status.Conditions, valid)
	return status
}
