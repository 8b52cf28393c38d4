//go:build !wasm

package placement

func emit(_ uint32, text string) { println(text) }
