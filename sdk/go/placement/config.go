package placement

import (
	"encoding/json"
	"errors"
	"strings"
)

// DecodeConfig reads a JSON guestConfig into a struct, and refuses unknown keys.
// An empty one leaves the struct as it is.
func DecodeConfig(config string, into any) error {
	if strings.TrimSpace(config) == "" {
		return nil
	}
	if !json.Valid([]byte(config)) {
		return errors.New("the configuration is not JSON")
	}
	decoder := json.NewDecoder(strings.NewReader(config))
	decoder.DisallowUnknownFields()
	return decoder.Decode(into)
}
