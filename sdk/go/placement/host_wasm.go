package placement

import "unsafe"

// The guest keeps both buffers reachable, and Go's collector does not move them.

//go:wasmexport dispatcher_abi_version
func abiVersion() uint32 { return 1 }

//go:wasmexport dispatcher_buffer
func buffer(size uint32) unsafe.Pointer {
	theGuest.request = make([]byte, size)
	return unsafe.Pointer(unsafe.SliceData(theGuest.request))
}

//go:wasmexport dispatcher_call
func call() unsafe.Pointer {
	return unsafe.Pointer(unsafe.SliceData(theGuest.call()))
}

// A string is passed as its address and its length.
//
//go:wasmimport dispatcher log
func emit(severity uint32, text string)
