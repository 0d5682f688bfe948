package api

// Image chooses the sandbox's root.
type Image struct {
	Ref string `json:"ref,omitempty"`
}
