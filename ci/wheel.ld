/* Puts the instances of each generic function side by side. A wheel's compression looks back only 32 KiB, so this
   makes it a tenth smaller. */
SECTIONS {
  .text : { *(SORT_BY_NAME(.text.*)) *(.text) }
} INSERT AFTER .rodata;

SECTIONS {
  .gcc_except_table : { *(SORT_BY_NAME(.gcc_except_table.*)) *(.gcc_except_table) }
} INSERT BEFORE .rodata;
