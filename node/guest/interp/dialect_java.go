package interp

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Java has no API that changes its environment or reseeds Math.random, so these blocks reach the
// fields behind them. A variable also becomes a system property, which is where E2B puts it.
const (
	javaUnsafe = `var field = sun.misc.Unsafe.class.getDeclaredField("theUnsafe");
		field.setAccessible(true);
		var unsafe = (sun.misc.Unsafe) field.get(null);`
	javaEnv = javaUnsafe + `
		var inner = unsafe.objectFieldOffset(System.getenv().getClass().getDeclaredField("m"));
		var env = (java.util.Map<String, String>) unsafe.getObject(System.getenv(), inner);`
	javaSetup  = `{ System.getenv().forEach(System.getProperties()::putIfAbsent); }`
	javaSetEnv = `{` + javaEnv + `
		String[] names = {%s}, values = {%s};
		for (int i = 0; i < names.length; i++) { env.put(names[i], values[i]); System.setProperty(names[i], values[i]); }
	}`
	javaSaveEnv = `{
		var saved = new java.util.HashMap<String, String>();
		for (var name : new String[] {%s}) saved.put(name, System.getenv(name));
		System.getProperties().put("skerry.env", saved);
	}`
	javaRestoreEnv = `{` + javaEnv + `
		((java.util.Map<String, String>) System.getProperties().remove("skerry.env")).forEach((name, value) -> {
			if (value == null) { env.remove(name); System.clearProperty(name); }
			else { env.put(name, value); System.setProperty(name, value); }
		});
	}`
	javaReseed = `{` + javaUnsafe + `
		var seeds = new java.io.DataInputStream(new java.io.FileInputStream("/dev/urandom"));
		Math.random();
		java.util.Collections.shuffle(new java.util.ArrayList<Object>());
		java.util.concurrent.ThreadLocalRandom.current();
		for (var holder : new String[] {
			"java.lang.Math$RandomNumberGeneratorHolder", "java.util.Collections",
			"java.util.concurrent.ThreadLocalRandom", "java.util.SplittableRandom",
		}) {
			for (var member : Class.forName(holder).getDeclaredFields()) {
				if (!java.lang.reflect.Modifier.isStatic(member.getModifiers()) || member.getType().isPrimitive()) continue;
				var state = unsafe.getObject(unsafe.staticFieldBase(member), unsafe.staticFieldOffset(member));
				if (member.getType() == java.util.Random.class) ((java.util.Random) state).setSeed(seeds.readLong());
				if (state instanceof java.util.concurrent.atomic.AtomicLong) {
					((java.util.concurrent.atomic.AtomicLong) state).set(seeds.readLong());
				}
			}
		}
		var seed = unsafe.objectFieldOffset(Thread.class.getDeclaredField("threadLocalRandomSeed"));
		for (var thread : Thread.getAllStackTraces().keySet()) unsafe.putLong(thread, seed, seeds.readLong());
		seeds.close();
	}`
)

func javaDialect() dialect {
	return dialect{
		setup: javaSetup,
		setEnv: func(env map[string]string) string {
			names, values := quoteJavaEnv(env)
			return fmt.Sprintf(javaSetEnv, names, values)
		},
		saveEnv: func(env map[string]string) string {
			names, _ := quoteJavaEnv(env)
			return fmt.Sprintf(javaSaveEnv, names)
		},
		restoreEnv:     javaRestoreEnv,
		reseed:         javaReseed,
		threading:      []string{".start(", ".submit(", ".execute(", ".schedule", "Async(", "startVirtualThread("},
		showsOwnOutput: true, // it takes System.out over only while a cell's statements run
	}
}

// quoteJavaEnv is quoteEnv for Java, which reads JSON's strings but not all of Go's.
func quoteJavaEnv(env map[string]string) (names, values string) {
	quote := func(text string) string {
		quoted, _ := json.Marshal(text) // a string cannot fail
		return string(quoted)
	}
	var quotedNames, quotedValues []string
	for _, name := range slices.Sorted(maps.Keys(env)) {
		quotedNames = append(quotedNames, quote(name))
		quotedValues = append(quotedValues, quote(env[name]))
	}
	return strings.Join(quotedNames, ", "), strings.Join(quotedValues, ", ")
}
