package api

import (
	"cmp"
	"reflect"
	"strings"
)

// A Field is a member of the JSON object that a struct is.
type Field struct {
	Name string
	Type reflect.Type
	// Optional says that it is left out when it is empty.
	Optional bool
}

// FieldsOf lists the fields of a struct type, and of the structs that it embeds.
func FieldsOf(t reflect.Type) (fields []Field) {
	for f := range t.Fields() {
		name, options, _ := strings.Cut(f.Tag.Get("json"), ",")
		switch {
		case f.Anonymous && name == "" && f.Type.Kind() == reflect.Struct:
			fields = append(fields, FieldsOf(f.Type)...)
		case f.IsExported() && name != "-":
			fields = append(fields, Field{cmp.Or(name, f.Name), f.Type, strings.Contains(options, "omit")})
		}
	}
	return fields
}
