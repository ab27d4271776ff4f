// Package project has the tests of the checkout as a whole: its layout, its manual and its packages.
package project
