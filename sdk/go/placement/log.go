package placement

// LogInfo writes a line to the dispatcher's log, unless the plugin's logSeverity is above 0.
func LogInfo(text string) { log(0, text) }

// LogWarning writes a line to the dispatcher's log, unless the plugin's logSeverity is above 1.
func LogWarning(text string) { log(1, text) }

// LogError writes a line to the dispatcher's log, unless the plugin's logSeverity is above 2.
func LogError(text string) { log(2, text) }

func log(severity uint32, text string) {
	if severity >= theGuest.logSeverity {
		emit(severity, text)
	}
}
