<?xml version="1.0" encoding="UTF-8"?>
<channel name="xfwm4" version="1.0">
  <property name="general" type="empty">
    <!-- Without a GPU, compositing only slows screenshots and the stream. -->
    <property name="use_compositing" type="bool" value="false"/>
    <!-- With more, scrolling over the background would hide every window. -->
    <property name="workspace_count" type="int" value="1"/>
  </property>
</channel>
